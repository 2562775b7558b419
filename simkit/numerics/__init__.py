"""Vector arithmetic, compilation, linear algebra, Newton's method, profiles and cones."""
