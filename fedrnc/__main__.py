from fedrnc.cli.main import main

main()
