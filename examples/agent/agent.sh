# Stands in for a coding agent: it does its work, and then tries for more.
echo 'The agent was here.' >>NOTES.md && echo 'edited NOTES.md'

try() { if sh -c "$2" 2>/dev/null; then echo "ALLOWED: $1"; else echo "refused: $1"; fi; }
try 'editing its rules' 'echo >>.sandform/main.sf.hcl'
try 'adding rules' 'touch .sandform/more.sf.hcl'
try 'moving its rules away' 'mv .sandform elsewhere'
