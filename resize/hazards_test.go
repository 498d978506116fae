package resize_test

import (
	"testing"

	"github.com/csistate/csistate/internal/apiserver"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func cluster(old bool) hazards.Cluster {
	api := fakeapi.New()
	if old {
		(*apiserver.Server)(api).DropResizeStatus()
	}
	return hazards.Cluster{Admin: api.Client(), Subject: api.Client(), Old: old}
}

func TestHazards(t *testing.T) { hazards.Resizer(t, cluster(false)) }

func TestHazardsOnAnOldServer(t *testing.T) { hazards.Resizer(t, cluster(true)) }
