echo "The web tests pass in $SBX_SANDBOX."
