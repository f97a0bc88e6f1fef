// Command install fetches the JavaScript engine, if need be, and prints its path.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sandform/sandform/sandbox/js"
)

func main() {
	log.SetFlags(0)
	path, err := js.Install(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}
