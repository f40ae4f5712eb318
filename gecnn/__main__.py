from gecnn.cli import main

main()
