"""What rank 0 does: it joins the data, the search, the workers and the checkpoint."""
