from fraudgate_stream.cli.main import main

main()
