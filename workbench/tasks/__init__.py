"""Problems, pools and answer checking. Loads without torch."""
