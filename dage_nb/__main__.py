from dage_nb.cli.main import main

main()
