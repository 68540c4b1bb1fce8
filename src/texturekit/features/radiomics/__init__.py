"""The intensity and texture families of the Image Biomarker Standardisation Initiative (IBSI)."""
