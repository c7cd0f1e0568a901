/* Uploads and downloads: a copy with a conversion on its host side, or a copy and a conversion on the device. */
#include <string.h>

#include "base/error.h"
#include "core/api/lease.h"
#include "core/memory/convert.h"
#include "core/memory/memory.h"
#include "core/stream/submit.h"
#include "core/stream/work.h"
#include "core/wait/poll.h"
#include "tensor/converters.h"

typedef struct {
    weir_tensor_desc_t desc;
    weir_convert_fn convert;
    void *arg;
} conversion_t;

_Static_assert(sizeof(conversion_t) <= sizeof((weir__host_converter_t *)0)->context,
               "a converter must be able to carry it");

static int convert_on_host(const weir__host_converter_t *converter, void *dst, const void *src) {
    conversion_t conversion;
    memcpy(&conversion, converter->context, sizeof conversion);
    return conversion.convert(&conversion.desc, dst, src, NULL, conversion.arg);
}

static weir_status_t transfer_by_host(weir__stream_t *stream, weir__transfer_t *copy, const conversion_t *conversion,
                                      const char *name) {
    weir__host_converter_t converter = {.run = convert_on_host};
    weir__text_copy(converter.name, sizeof converter.name, name);
    memcpy(converter.context, conversion, sizeof *conversion);
    if (conversion->convert != NULL) copy->converter = &converter;
    weir_status_t status = weir__transfer(stream, copy);
    copy->converter = NULL;
    return status;
}

typedef struct {
    const conversion_t *conversion;
    void *dst;
    const void *src;
} operator_t;

static int launch_operator(void *native, void *arg) {
    const operator_t *call = arg;
    return call->conversion->convert(&call->conversion->desc, call->dst, call->src, native, call->conversion->arg);
}

static weir_status_t convert_on_device(weir__stream_t *stream, const weir__transfer_t *part,
                                       const conversion_t *conversion, const char *name) {
    const weir_access_t accesses[] = {{part->src, part->src_size, WEIR_ACCESS_READ},
                                      {part->dst, part->dst_size, WEIR_ACCESS_WRITE}};
    weir_work_t work = {sizeof work, name, accesses, 2, NULL};
    return weir__submit(stream, launch_operator, &(operator_t){conversion, part->dst, part->src}, &work);
}

/* The tensor crosses in plain form, by way of a temporary on the device. */
static weir_status_t transfer_by_device(weir__stream_t *stream, const weir__transfer_t *copy,
                                        const conversion_t *conversion, const char *name) {
    bool upload = copy->direction == WEIR_COPY_TO_DEVICE;
    size_t plain_size = upload ? copy->src_size : copy->dst_size;
    weir__deferred_t *temporary = NULL;
    weir__transfer_t first = *copy;
    weir__transfer_t second = *copy;
    weir_status_t status = weir__transfer_check(stream, copy);
    if (status == WEIR_OK) status = weir__enqueue_nothing(stream);
    if (status == WEIR_OK)
        status = weir__check_not_capturing(stream, "the conversion's temporary would be gone by its launch");
    if (status == WEIR_OK) status = weir__temporary_begin(stream->device, plain_size, &temporary, &first.dst);
    if (status != WEIR_OK) return status;

    second.src = first.dst;
    first.dst_size = second.src_size = plain_size;
    status = upload ? weir__transfer(stream, &first) : convert_on_device(stream, &first, conversion, name);
    if (status == WEIR_OK)
        status = upload ? convert_on_device(stream, &second, conversion, name) : weir__transfer(stream, &second);
    weir__temporary_end(temporary, stream, first.dst);
    return status;
}

static weir_status_t transfer(weir__stream_t *stream, const weir_tensor_desc_t *desc, weir__transfer_t *copy) {
    weir__tensor_t tensor;
    weir__choice_t choice;
    weir_status_t status = weir__tensor_read(desc, &tensor);
    if (status == WEIR_OK) status = weir__converter_choose(stream->device, &tensor, copy->direction, &choice);
    if (status != WEIR_OK) return status;
    if (tensor.plain_size == 0) return weir__enqueue_nothing(stream);

    bool upload = copy->direction == WEIR_COPY_TO_DEVICE;
    copy->dst_size = upload ? choice.info.storage_size : tensor.plain_size;
    copy->src_size = upload ? tensor.plain_size : choice.info.storage_size;
    conversion_t conversion = {tensor.desc, choice.convert, choice.arg};
    bool on_device = (choice.info.flags & WEIR_CONVERTER_ON_DEVICE) != 0;
    return on_device ? transfer_by_device(stream, copy, &conversion, choice.info.name)
                     : transfer_by_host(stream, copy, &conversion, choice.info.name);
}

weir_status_t weir_tensor_upload(weir_stream_t stream, const weir_tensor_desc_t *desc, void *device_dst,
                                 const void *host_src) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__transfer_t copy = {"tensor upload", device_dst, host_src, .direction = WEIR_COPY_TO_DEVICE};
    return WEIR__FINISH_STREAM(lease, transfer(lease->stream, desc, &copy));
}

weir_status_t weir_tensor_download(weir_stream_t stream, const weir_tensor_desc_t *desc, void *host_dst,
                                   const void *device_src) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__transfer_t copy = {"tensor download", host_dst, device_src, .direction = WEIR_COPY_TO_HOST};
    return WEIR__FINISH_STREAM(lease, transfer(lease->stream, desc, &copy));
}
