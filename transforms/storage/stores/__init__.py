"""One file for each kind of store. `Storage` picks one by the protocol of a URL."""
