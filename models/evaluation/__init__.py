"""Estimating positions with a model, and scoring the estimates."""
