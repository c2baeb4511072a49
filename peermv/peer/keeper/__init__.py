"""The keeper role: storing detached jobs, coordinating them, and standing by for another keeper."""
