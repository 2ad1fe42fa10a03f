from palette.cli import main

main()
