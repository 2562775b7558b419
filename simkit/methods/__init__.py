"""Ways of estimating: single fits, and the steps that wrap them. All follow one protocol."""
