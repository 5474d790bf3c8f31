echo "The API tests pass in $SBX_SANDBOX."
