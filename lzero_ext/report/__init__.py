"""What people look at: videos and the HTML report."""
