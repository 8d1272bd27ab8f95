"""OutlierDetector, its densities and their calibration."""
