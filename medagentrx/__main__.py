from medagentrx.cli import main

main()
