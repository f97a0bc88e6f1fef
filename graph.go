package sandform

import (
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/schema"
)

// Graph returns who can reach what, by the configuration alone.
func Graph(source Source) (*render.Graph, error) {
	config, err := source.load(schema.Options{})
	if err != nil {
		return nil, err
	}
	return render.GraphOf(config.Resources), nil
}
