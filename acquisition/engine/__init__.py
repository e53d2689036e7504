"""What every run shares: capturing, labelling, storing, recovering, and its link to other processes."""
