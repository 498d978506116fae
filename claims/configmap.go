package claims

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

const (
	driverLabel = "csistate/claims-of"
	recordKey   = "record.json"
)

// ConfigMapClient is the part of a ConfigMap client that needs the RBAC verbs get, list, watch,
// create, patch and delete.
type ConfigMapClient interface {
	preconditions.GetPatcher[*corev1.ConfigMap]
	preconditions.ListWatcher[*corev1.ConfigMapList]
	preconditions.Creator[*corev1.ConfigMap]
	preconditions.Deleter
}

// NewConfigMapStore returns a durable [Store] that keeps one ConfigMap for each volume, in the
// namespace that configMaps is bound to. Several drivers can share a namespace. Nothing else may
// write these ConfigMaps.
//
// A record holds 1 MiB: about 3,000 claims of Pods with ordinary names and no attributes. Past
// that, [Acquire] fails with [ErrFull], and releases still work.
//
// RBAC: get, list, watch, create, patch and delete on configmaps in that namespace.
func NewConfigMapStore(configMaps ConfigMapClient, driver string) (Store, error) {
	if configMaps == nil {
		return nil, errors.New("the ConfigMap client is nil")
	}
	if err := csi.CheckDriverName(driver); err != nil {
		return nil, err
	}
	return configMapStore{configMaps, driver}, nil
}

type configMapStore struct {
	client ConfigMapClient
	driver string
}

func (s configMapStore) name(volume string) string {
	sum := sha256.Sum256([]byte(s.driver + "/" + volume))
	return "csi-claims-" + hex.EncodeToString(sum[:])
}

func (s configMapStore) selector() string { return driverLabel + "=" + s.driver }

func (s configMapStore) record(cm *corev1.ConfigMap) (Record, error) {
	r, err := decode(s.driver, cm.Data[recordKey])
	if s.name(r.Volume) != cm.Name {
		if r.Volume = ""; err == nil {
			err = errors.New("its name does not match its volume")
		}
	}
	if err != nil {
		return Record{Volume: r.Volume}, fmt.Errorf("%s: %w: %w", object.Describe(cm), ErrUnreadable, err)
	}
	r.Version = versionOf(cm)
	return r, nil
}

func versionOf(cm *corev1.ConfigMap) string { return string(cm.UID) + "/" + cm.ResourceVersion }

func (s configMapStore) Get(ctx context.Context, volume string) (Record, error) {
	if err := errors.Join(checkVolume(volume), ctx.Err()); err != nil {
		return Record{}, err
	}
	cm, err := object.Get(ctx, s.client.Get, s.name(volume))
	if preconditions.IsGone(err) {
		return Record{Volume: volume}, nil
	} else if err != nil {
		return Record{}, fmt.Errorf("read the claims on volume %q: %w", volume, err)
	}
	return s.record(cm)
}

func (s configMapStore) Put(ctx context.Context, r Record) (string, error) {
	if err := errors.Join(r.check(), ctx.Err()); err != nil {
		return "", err
	}
	version, err := s.put(ctx, r)
	if preconditions.IsStale(err) || apierrors.IsAlreadyExists(err) || preconditions.IsGone(err) {
		err = fmt.Errorf("%w: %w", ErrConflict, err)
	}
	if err != nil {
		return "", fmt.Errorf("write the claims on volume %q: %w", r.Volume, err)
	}
	return version, nil
}

func (s configMapStore) put(ctx context.Context, r Record) (string, error) {
	uid, resourceVersion, _ := strings.Cut(r.Version, "/")
	old := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.name(r.Volume), UID: types.UID(uid), ResourceVersion: resourceVersion}}
	if len(r.Claims) == 0 && r.Version != "" {
		return "", preconditions.Delete(ctx, s.client, old)
	}
	if len(r.Claims) == 0 { // nothing to write, but the comparison must still be made
		current, err := s.Get(ctx, r.Volume)
		if err == nil && current.Version != "" {
			err = apierrors.NewAlreadyExists(corev1.Resource("configmaps"), old.Name)
		}
		return "", err
	}
	data, err := encode(s.driver, r)
	if err != nil {
		return "", err
	}
	cm := old.DeepCopy()
	cm.Labels, cm.Data = map[string]string{driverLabel: s.driver}, map[string]string{recordKey: data}
	if r.Version == "" {
		cm, err = s.client.Create(ctx, cm, metav1.CreateOptions{})
	} else {
		cm, err = preconditions.Patch(ctx, s.client, old, cm)
	}
	switch {
	case err != nil:
		return "", object.About(old.Name, err) // on a create, NotFound is about the namespace
	case cm.Labels[driverLabel] != s.driver: // no pass would find the record
		return "", object.Undone(cm, "the label "+driverLabel)
	case cm.Data[recordKey] != data:
		return "", object.Undone(cm, "the record")
	}
	return versionOf(cm), nil
}

func (s configMapStore) List(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := object.EachPage(ctx, s.client.List, s.selector(), func(page *corev1.ConfigMapList) bool {
			for i := range page.Items {
				if !yield(s.record(&page.Items[i])) {
					return false
				}
			}
			return true
		})
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func (s configMapStore) Watch(ctx context.Context) (iter.Seq[string], error) {
	// Without a resourceVersion, a watch would begin by sending every record.
	now, err := s.client.List(ctx, metav1.ListOptions{LabelSelector: s.selector(), Limit: 1})
	if err != nil {
		return nil, fmt.Errorf("list ConfigMaps: %w", err)
	}
	events, err := s.client.Watch(ctx, metav1.ListOptions{LabelSelector: s.selector(), ResourceVersion: now.ResourceVersion})
	if err != nil {
		return nil, fmt.Errorf("watch ConfigMaps: %w", err)
	}
	stop := context.AfterFunc(ctx, events.Stop)
	return func(yield func(string) bool) {
		defer events.Stop()
		defer stop()
		for event := range events.ResultChan() {
			cm, ok := event.Object.(*corev1.ConfigMap)
			if !ok {
				return
			}
			if r, _ := s.record(cm); r.Volume != "" && !yield(r.Volume) {
				return
			}
		}
	}, nil
}
