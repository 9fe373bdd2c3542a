"""What runs in place have changed in a user's folder, kept on their host so that it can be shown and taken back."""
