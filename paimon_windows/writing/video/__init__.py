"""What a table stores with a video: its frames' times and its keyframes."""
