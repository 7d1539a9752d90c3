"""The console's pages: rendered on the server, with drawings made from the data as SVG."""
