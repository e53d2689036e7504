"""Recording a plan: the loop over its points, and confirming or retaking their samples."""
