"""What a campaign will measure, in which order, and what that costs. Nothing here moves."""
