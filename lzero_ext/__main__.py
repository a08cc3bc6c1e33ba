from lzero_ext.cli import main

raise SystemExit(main())
