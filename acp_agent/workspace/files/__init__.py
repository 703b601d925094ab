"""Reading and writing files, in the editor's buffers or on the disk."""
