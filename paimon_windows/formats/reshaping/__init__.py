"""The one step between a format's episodes and their destination: `features=`, `fps=` and `videos=`."""
