"""What people look at: videos."""
