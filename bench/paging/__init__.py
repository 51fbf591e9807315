"""What paging achieves and costs."""
