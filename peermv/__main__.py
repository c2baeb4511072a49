from peermv.cli.app import main

main()
