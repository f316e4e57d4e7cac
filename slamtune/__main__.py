from slamtune.cli import main

main()
