"""The filters of IBSI 2, the standard for filtered images in radiomics, in 2-D and 3-D."""
