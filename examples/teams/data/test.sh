echo "The $PIPELINE pipeline passes."
