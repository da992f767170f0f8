"""Using a trained policy: acting, following, evaluating and exporting."""
