"""The console, the owner's web page. Its JavaScript is in `page/`, and calls the admin API."""
