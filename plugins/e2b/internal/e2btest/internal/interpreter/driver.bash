__run() { eval "$__cell"; }
trap 'return 130 2>/dev/null' INT
echo >&4
while IFS= read -r -d '' __cell <&3; do
  __run 3<&- 4>&- || printf '{"type":"error","name":"","value":"%d","traceback":""}\n' $? >&4
  echo >&4
done
