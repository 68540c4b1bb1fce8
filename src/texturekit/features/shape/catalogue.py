"""Every feature's name, IBSI's tag for it, and its meaning, in the order in which they are measured."""

from texturekit.features.radiomics.catalogue import Definition

GEOMETRY = (
    Definition("volume", "volume", "the volume inside the mesh"),
    Definition("voxel_volume", "vol_approx", "the volume of the voxels"),
    Definition("surface_area", "area_mesh", "the area of the mesh"),
    Definition("surface_to_volume_ratio", "av", "the surface area over the volume"),
    Definition("compactness_1", "comp_1", "how like a ball it is, up to 0.053"),
    Definition("compactness_2", "comp_2", "how like a ball it is: the cube of the sphericity"),
    Definition("spherical_disproportion", "sph_dispr", "its surface over that of a ball of its volume"),
    Definition("sphericity", "sphericity", "how like a ball it is, up to 1"),
    Definition("asphericity", "asphericity", "how unlike a ball it is, from 0"),
    Definition("maximum_diameter", "diam", "the longest distance across it"),
    Definition("major_axis_length", "pca_maj_axis", "its length along its longest principal axis"),
    Definition("minor_axis_length", "pca_min_axis", "its length along its middle principal axis"),
    Definition("least_axis_length", "pca_least_axis", "its length along its shortest principal axis"),
    Definition("elongation", "pca_elongation", "the minor axis over the major: 0 for a needle"),
    Definition("flatness", "pca_flatness", "the least axis over the major: 0 for a sheet"),
    Definition("box_volume_density", "vol_dens_aabb", "its volume over that of its bounding box"),
    Definition("box_area_density", "area_dens_aabb", "its surface over that of its bounding box"),
    Definition("ellipsoid_volume_density", "vol_dens_aee", "its volume over that of the ellipsoid with its axes"),
    Definition("ellipsoid_area_density", "area_dens_aee", "its surface over that of the ellipsoid with its axes"),
    Definition("hull_volume_density", "vol_dens_conv_hull", "its volume over that of its convex hull"),
    Definition("hull_area_density", "area_dens_conv_hull", "its surface over that of its convex hull"),
)

OUTLINE = (
    Definition("area", "", "the area of the pixels"),
    Definition("perimeter", "", "the length of the outline, with those of its holes"),
    Definition("circularity", "", "how like a disc it is, up to about 1"),
    Definition("equivalent_diameter", "", "the diameter of a disc of its area"),
    Definition("major_axis_length", "", "its length along its longer principal axis"),
    Definition("minor_axis_length", "", "its length along its shorter principal axis"),
    Definition("elongation", "", "the minor axis over the major: 0 for a line"),
    Definition("eccentricity", "", "how drawn out it is: 0 for a disc, and 1 for a line"),
    Definition("extent", "", "its area over that of its bounding box"),
    Definition("solidity", "", "its area over that of its convex hull"),
    Definition("maximum_feret_diameter", "", "the longest distance across it"),
    Definition("minimum_feret_diameter", "", "the narrowest gap that it fits through"),
    Definition("euler_number", "", "its separate parts less its holes"),
)

SPATIAL = (
    Definition("centre_of_mass_shift", "com", "how far the centre of the values lies from the centre of the mask"),
    Definition("integrated_intensity", "integ_int", "the mean value times the volume, or the area"),
    Definition("moran_i", "moran_i", "how alike near values are, from about 0 for noise"),
    Definition("geary_c", "geary_c", "how much near values differ, about 1 for noise"),
)
