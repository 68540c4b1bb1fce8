name: texturekit
display_name: texturekit
contributions:
  commands:
    - id: texturekit.paint
      title: Paint classes
      python_name: texturekit.viewer.plugin:LayerPainter
  widgets:
    - command: texturekit.paint
      display_name: Paint classes
