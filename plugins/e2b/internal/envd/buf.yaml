version: v2
lint:
  use:
    - STANDARD
  # The names are E2B's, and part of every request's path.
  except:
    - PACKAGE_VERSION_SUFFIX
    - SERVICE_SUFFIX
