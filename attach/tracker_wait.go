package attach

import (
	"context"
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/csistate/csistate/internal/object"
)

// waitAttached fails as superseded if va is deleted first.
func waitAttached(ctx context.Context, vas ControllerClient, va *storagev1.VolumeAttachment) error {
	last, err := waitFor(ctx, vas, va, "attached", func(va *storagev1.VolumeAttachment) bool {
		return va.DeletionTimestamp != nil || StateOf(va) == Attached
	})
	if err == nil && StateOf(last) != Attached {
		return superseded(va, "it was deleted before it was attached")
	}
	return err
}

func waitGone(ctx context.Context, vas ControllerClient, va *storagev1.VolumeAttachment) error {
	_, err := waitFor(ctx, vas, va, "gone", func(*storagev1.VolumeAttachment) bool { return false })
	return err
}

// waitFor returns the first copy of va that is done, or nil once va is gone. Its error has the driver's last one.
func waitFor(ctx context.Context, vas ControllerClient, va *storagev1.VolumeAttachment, goal string, done func(*storagev1.VolumeAttachment) bool) (*storagev1.VolumeAttachment, error) {
	last := va
	over := func(current *storagev1.VolumeAttachment) bool {
		last = nil
		if current != nil && current.UID == va.UID {
			last = current
		}
		return last == nil || done(last)
	}
	err := wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		finished, err := follow(ctx, vas, va.Name, over)
		if apierrors.IsResourceExpired(err) {
			return false, nil
		}
		return finished, err
	})
	if err != nil {
		return nil, fmt.Errorf("wait until %s is %s: %w%s", object.Describe(va), goal, err, lastDriverError(last))
	}
	return last, nil
}

// follow makes one list and one watch. It passes the object that has the name, or nil, to over until that is true.
func follow(ctx context.Context, vas ControllerClient, name string, over func(*storagev1.VolumeAttachment) bool) (bool, error) {
	opts := only(name)
	list, err := vas.List(ctx, opts)
	if err != nil || over(named(list, name)) {
		return err == nil, err
	}
	opts.ResourceVersion = list.ResourceVersion
	events, err := vas.Watch(ctx, opts)
	if err != nil {
		return false, err
	}
	defer events.Stop()
	defer context.AfterFunc(ctx, events.Stop)()
	for event := range events.ResultChan() {
		switch va, ok := event.Object.(*storagev1.VolumeAttachment); {
		case !ok: // an error event
			return false, nil
		case va.Name != name:
		case event.Type == watch.Deleted:
			return over(nil), nil
		case over(va):
			return true, nil
		}
	}
	return false, nil
}

// only returns the options that list or watch one name.
func only(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// named returns the item that has a name, or nil. client-go's fake clientset ignores field selectors.
func named(list *storagev1.VolumeAttachmentList, name string) *storagev1.VolumeAttachment {
	for i := range list.Items {
		if list.Items[i].Name == name {
			return &list.Items[i]
		}
	}
	return nil
}

func lastDriverError(va *storagev1.VolumeAttachment) string {
	last := va.Status.AttachError
	if va.Status.DetachError != nil && (last == nil || va.DeletionTimestamp != nil) {
		last = va.Status.DetachError
	}
	if last == nil {
		return ""
	}
	return "; the last error was: " + last.Message
}
