from callsheet.cli import main

raise SystemExit(main())
