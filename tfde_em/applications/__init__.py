"""scikit-learn's transformer, outlier-detector and classifier protocols, each over a density."""
