from occstream.cli.main import main

main()
