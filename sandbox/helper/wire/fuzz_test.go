package wire

import (
	"slices"
	"strings"
	"testing"
)

// FuzzCommandLine spells what it could read, which must read back as the same.
func FuzzCommandLine(f *testing.F) {
	f.Add("exec token -timeout=1m30s -workdir=/a=b -size=24x80 -watch -suspends -env=A=-- -keep=A -- sh -- -c")
	f.Add("init -stop-signal=SIGRTMIN+3 -link -way-out -guard=/a -veiled -- --")
	f.Fuzz(func(t *testing.T, line string) {
		args := append([]string{Program}, strings.Split(line, " ")...)
		if exec, ok := ParseExec(args); ok {
			if again, ok := ParseExec(exec.Args()); !ok || !slices.Equal(again.Args(), exec.Args()) || !slices.Equal(again.Command, exec.Command) {
				t.Fatalf("%+v reads back as %+v", exec, again)
			}
		}
		if first, ok := ParseInit(args); ok {
			if again, ok := ParseInit(first.Args()); !ok || !slices.Equal(again.Args(), first.Args()) || !slices.Equal(again.Command, first.Command) {
				t.Fatalf("%+v reads back as %+v", first, again)
			}
		}
	})
}
