from cityguard_ray.cli.main import main

main()
