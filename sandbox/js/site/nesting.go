package site

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/sandform/sandform/sandbox/js"
)

// underWay is the key of a waitingGuest in the context of OnMessage.
type underWay folder

// waitingGuest takes nested calls until its message is answered. A later call could find the guest
// between its own call and its snapshot, and so be lost, or be stored though it failed.
type waitingGuest struct {
	*js.Sandbox
	mutex    sync.Mutex
	answered bool
	nested   sync.WaitGroup
}

// nesting returns a host whose OnMessage gets a context that leads back to the guest.
func (f folder) nesting(host Host, guest func() *js.Sandbox) Host {
	if answer := host.OnMessage; answer != nil {
		host.OnMessage = func(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
			waiting := &waitingGuest{Sandbox: guest()}
			defer waiting.end()
			return answer(context.WithValue(ctx, underWay(f), waiting), message)
		}
	}
	return host
}

func (w *waitingGuest) end() {
	w.mutex.Lock()
	w.answered = true
	w.mutex.Unlock()
	w.nested.Wait()
}

// ifWaiting calls use if ctx is that of a message which is not answered yet. The guest waits until use returns.
func (f folder) ifWaiting(ctx context.Context, use func(*js.Sandbox)) bool {
	w, ok := ctx.Value(underWay(f)).(*waitingGuest)
	if !ok || !w.enter() {
		return false
	}
	defer w.nested.Done()
	use(w.Sandbox)
	return true
}

func (w *waitingGuest) enter() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if !w.answered {
		w.nested.Add(1)
	}
	return !w.answered
}
