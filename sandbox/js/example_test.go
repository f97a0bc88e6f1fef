package js_test

import (
	"context"
	"fmt"

	"github.com/sandform/sandform/sandbox/js"
)

func Example() {
	ctx := context.Background()
	counter, err := js.New(ctx, js.Options{Limits: js.Limits{Steps: 1_000_000}})
	if err != nil {
		panic(err)
	}
	defer counter.Close()
	if _, err := counter.Evaluate(ctx, `let n = 3; globalThis.receiveMessage = step => n += step`); err != nil {
		panic(err)
	}
	checkpoint, err := counter.Snapshot()
	if err != nil {
		panic(err)
	}
	_, err = counter.Evaluate(ctx, `for (;;) n++`)
	fmt.Println(err)

	fork, err := js.Restore(ctx, checkpoint, js.Options{})
	if err != nil {
		panic(err)
	}
	defer fork.Close()
	answer, err := fork.Send(ctx, []byte("1"))
	fmt.Println(string(answer), err)
	// Output:
	// metering limit reached: a call may take 1000000 steps
	// 4 <nil>
}
