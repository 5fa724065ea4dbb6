"""What the platform reports about itself: metrics, stage timings and logs."""
