"""What an operator can see and do. The command line and the API are thin layers over these."""
