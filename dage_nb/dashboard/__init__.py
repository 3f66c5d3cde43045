"""The live dashboard, the drawing, and what a saved notebook keeps of them."""
